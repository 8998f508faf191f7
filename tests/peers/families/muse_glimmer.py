"""The text model of Muse Glimmer."""

from peers.families.editing import Wrapper
from peers.families.row import DECODER

TEXT = DECODER | {"num_hidden_layers": 5, "head_dim": 32, "sliding_window": 9}
TEXT |= {"qk_scale_factor": 1.7, "output_multiplier": 0.8, "final_logit_softcapping": 3.0}
TEXT |= {"bos_token_id": None, "eos_token_id": None}
TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 4}
TOWER |= {"num_attention_heads": 2}
MUSE = {"text_config": TEXT, "vision_config": TOWER}
MUSE |= {"out_hidden_size": 128, "projector_hidden_size": 32}

FAMILIES = {"muse_glimmer": Wrapper(["llama3"], MUSE, is_new=True)}
