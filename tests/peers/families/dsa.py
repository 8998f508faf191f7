"""The families with DeepSeek sparse attention. test_experts.py has one that selects."""

from dataclasses import replace

from peers.families.deepseek import V3, name_sigmoid, row
from peers.families.editing import older
from peers.families.mtp import add_as_deepseek

INDEXED = V3 | {"index_n_heads": 24, "index_head_dim": 32, "index_topk": 600}
MAKERS = {"topk_method": "noaux_tc", "num_nextn_predict_layers": 1, "moe_layer_freq": 1}


def publish_v32(folder):
    older("head_dim", "qk_head_dim", "layer_types", "mlp_layer_types", **MAKERS)(folder)
    name_sigmoid(folder)
    add_as_deepseek(folder)


FAMILIES = {"deepseek_v32": replace(row(INDEXED, publish_v32), is_new=True)}
