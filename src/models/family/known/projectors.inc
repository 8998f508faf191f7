/* Every vision projector, by the name of its row. */
PROJECTOR(wm_idefics3_projector)
PROJECTOR(wm_gemma3_projector)
PROJECTOR(wm_qwen3_vl_projector)
PROJECTOR(wm_qwen3_5_projector)
PROJECTOR(wm_mistral3_projector)
PROJECTOR(wm_qwen2_5_vl_projector)
PROJECTOR(wm_gemma4_projector)
