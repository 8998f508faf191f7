"""The families with DeepSeek sparse attention. test_experts.py has one that selects."""

from dataclasses import replace

import numpy as np
from peers.families.deepseek import ONE_GROUP, V3, name_sigmoid, row
from peers.families.editing import older
from peers.families.experts import GLM_TOKENS
from peers.families.mtp import add_as_deepseek

INDEXED = V3 | {"index_n_heads": 24, "index_head_dim": 64, "index_topk": 600}
MAKERS = {"topk_method": "noaux_tc", "num_nextn_predict_layers": 1, "moe_layer_freq": 1}


def publish_v32(folder):
    older("head_dim", "qk_head_dim", "layer_types", "mlp_layer_types", **MAKERS)(folder)
    name_sigmoid(folder)
    add_as_deepseek(folder)


def publish_glm5(folder):
    added = MAKERS | {"index_topk_pattern": "FSF", "indexer_rope_interleave": True}
    older("layer_types", "indexer_types", **added)(folder)
    name_sigmoid(folder)
    add_as_deepseek(folder)


GLM5 = INDEXED | ONE_GROUP | {"indexer_types": ["full", "shared", "full"]}
GLM5 |= {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}}

PROJECTION = (
    "*.indexer.proj.weight:form",
    lambda ours, theirs: np.array_equal(ours, theirs.astype("f2")),
    "It keeps this in F32, though llama-quantize rounds it like any matrix.",
)


FAMILIES = {
    "deepseek_v32": replace(row(INDEXED, publish_v32), is_new=True, explained=[PROJECTION]),
    "glm_moe_dsa": replace(
        row(GLM5, publish_glm5), tokenizers=["glm"], is_new=True, explained=[GLM_TOKENS, PROJECTION]
    ),
}
