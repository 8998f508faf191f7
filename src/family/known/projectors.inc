/* Every vision projector, by the name of its row. */
PROJECTOR(wm_idefics3_projector)
PROJECTOR(wm_gemma3_projector)
