"""Settings: in each spelling, in two at once, null, absent, without effect, or beyond llama.cpp."""

import transformers
from peers.families import FAMILIES, TOLERANCE, distance, outputs_of
from peers.judging import load_model
from peers.tiny import random_model
from peers.variations import Stage, variation

CONFIG = "config.json"
LLAMAS = ["llama", "mistral", "mixtral"]
QWENS = ["qwen2", "qwen3", "qwen3_moe"]
GEMMA = ["gemma3_text"]
ROTARY = [*LLAMAS, *QWENS, *GEMMA]
ALL = [*ROTARY, "gpt2", "bert"]
FULL, SLIDING = "full_attention", "sliding_attention"

# These give other tensors.
SHAPES = [
    (ROTARY, {"num_key_value_heads": 4}),
    (ROTARY, {"num_key_value_heads": 1, "head_dim": 8}),
    ([*LLAMAS, *QWENS], {"tie_word_embeddings": True}),
    ([*GEMMA, "gpt2"], {"tie_word_embeddings": False}),
    (["llama"], {"attention_bias": True, "mlp_bias": True}),
    (["gpt2"], {"n_inner": 96}),
    (["bert"], {"type_vocab_size": 1}),
    (GEMMA, {"num_hidden_layers": 7, "sliding_window_pattern": 6}),
]
# These have no effect, or one that llama.cpp can have too.
CONVERTIBLE = [
    ([*LLAMAS, *QWENS], {"hidden_act": "swish"}),
    (GEMMA, {"hidden_act": "relu"}),
    (GEMMA, {"hidden_activation": "gelu_new"}),
    (GEMMA, {"final_logit_softcapping": 2.0}),
    (GEMMA, {"query_pre_attn_scalar": 7, "sliding_window": 5}),
    (GEMMA, {"layer_types": [SLIDING, FULL] * 2}),
    (GEMMA, {"layer_types": [FULL] * 4}),
    (GEMMA, {"layer_types": None, "sliding_window_pattern": 2}),
    (GEMMA, {"sliding_window_pattern": 2, "cache_implementation": "hybrid"}),
    (["gpt2"], {"activation_function": "gelu_pytorch_tanh"}),
    (["gpt2"], {"n_ctx": 1024, "reorder_and_upcast_attn": True}),
    (["bert"], {"position_embedding_type": "absolute", "gradient_checkpointing": False}),
    (["llama"], {"pretraining_tp": 2, "rope_interleaved": False}),
    (["mistral", "mixtral"], {"sliding_window": 256}),
    (QWENS, {"sliding_window": 8, "use_sliding_window": False, "max_window_layers": 0}),
    (QWENS, {"sliding_window": None, "use_sliding_window": True}),
    (QWENS[:2], {"sliding_window": 8, "use_sliding_window": True, "layer_types": None}),
    (QWENS[:2], {"sliding_window": 8, "use_sliding_window": True, "max_window_layers": 1}),
    (["qwen3_moe"], {"mlp_only_layers": [7]}),
    (["mixtral", "qwen3_moe"], {"num_experts_per_tok": 1, "router_aux_loss_coef": 0.5}),
    (["mixtral"], {"router_jitter_noise": 0.1}),
    (ROTARY, {"original_max_position_embeddings": 32}),
    (ROTARY, {"max_position_embeddings": 1024}),
    (ALL, {"architectures": ["TunedModel"], "bos_token_id": 0, "pad_token_id": -1}),
    (ROTARY, {"partial_rotary_factor": 1.0, "attention_dropout": 0.1}),
    (ALL, {"torch_dtype": "bfloat16", "use_cache": False, "_name_or_path": "org/tuned-phi3"}),
    (ALL, {"unsloth_version": "2025.1", "_attn_implementation_autoset": True}),
]
# These may be reported, by their first key, wherever they have an effect.
BEYOND = [
    ([*LLAMAS, *QWENS, "bert"], {"hidden_act": "relu"}),
    (GEMMA, {"hidden_activation": "silu"}),
    (GEMMA, {"layer_types": [FULL, SLIDING, SLIDING, FULL]}),
    (GEMMA, {"use_bidirectional_attention": True}),
    (["gpt2"], {"activation_function": "relu"}),
    (["gpt2"], {"scale_attn_by_inverse_layer_idx": True}),
    (["gpt2"], {"scale_attn_weights": False}),
    (["bert"], {"is_decoder": True}),
    (["mistral", "mixtral"], {"sliding_window": 8}),
    (
        QWENS,
        {"sliding_window": 8, "use_sliding_window": True}
        | {"max_window_layers": 1, "layer_types": None},
    ),
    (["qwen3_moe"], {"norm_topk_prob": False}),
    (GEMMA, {"attn_logit_softcapping": 1.0}),
    (ROTARY, {"is_causal": False}),
]
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
SCALINGS = [
    {"rope_type": "default"},
    {"rope_type": "default", "factor": 4.0},
    {"rope_type": "linear", "factor": 4.0},
    {"rope_type": "linear", "factor": 1},
    {"rope_type": "yarn", "factor": 2.0},
    YARN,
    YARN | {"beta_fast": 32, "beta_slow": 1, "truncate": True, "attention_factor": None},
]
RARE_SCALINGS = [
    LLAMA3,
    YARN | {"truncate": False},
    YARN | {"beta_fast": 4},
    YARN | {"attention_factor": 1.5},
    YARN | {"mscale": 2.0, "mscale_all_dim": 1.0},
    {"rope_type": "dynamic", "factor": 2.0},
]
# Without one of these, transformers would build a model of billions of weights.
WIDTHS = ["hidden_size", "intermediate_size", "vocab_size", "model_type"]


def choose(case, table):
    return case.rng.choice([changes for names, changes in table if case.name in names])


def may_report(case, key):
    pattern = key.replace("_", "[_ ]")
    case.may_refuse(pattern)
    case.may_warn(pattern, "outputs")


def settings_of(case):
    ids = {key: value for key, value in case.read(CONFIG).items() if key.endswith("_token_id")}
    return FAMILIES[case.name].settings | ids


def remodel(case, changes):
    model = random_model(case.name, FAMILIES[case.name].auto, **settings_of(case) | changes)
    model.save_pretrained(case.folder)
    case.story.append(str(changes))


@variation(Stage.MODELLING, *ALL, weight=2)
def other_shapes(case):
    remodel(case, choose(case, SHAPES))
    if case.name == "qwen2":
        case.may_refuse("head_dim of 8")


@variation(Stage.MODELLING, *LLAMAS, *QWENS)
def null_for_as_many_key_heads(case):
    """transformers 4 wrote that, and 5 refuses it for some families."""
    remodel(case, {"num_key_value_heads": 4})
    case.afterwards.append(lambda: case.edit(CONFIG, num_key_value_heads=None))


@variation(Stage.EDITING, weight=8)
def setting_absent_or_null(case):
    key = case.rng.choice([key for key in case.read(CONFIG) if key not in WIDTHS])
    if case.rng.random() < 0.5:
        case.edit(CONFIG, key)
    else:
        case.edit(CONFIG, **{key: None})
    if key.endswith("_bias"):
        case.may_warn("there is no such bias|which the weights lack")
    if key == "norm_topk_prob":
        may_report(case, key)
    if key in ["sliding_window", "max_position_embeddings"]:
        # The default window is shorter than the default context.
        case.may_warn("sliding window")
    case.may_warn("will also stop at|no file names an eos_token", "extra stops")


@variation(Stage.EDITING, *ALL, weight=8)
def convertible_setting(case):
    case.edit(CONFIG, **choose(case, CONVERTIBLE))


@variation(Stage.EDITING, *ALL, weight=4)
def setting_beyond_llama_cpp(case):
    changes = choose(case, BEYOND)
    try:
        before = outputs_of(load_model(case))
    except Exception:
        return
    case.edit(CONFIG, **changes)
    if distance(outputs_of(load_model(case)), before) > TOLERANCE / 10:
        may_report(case, next(iter(changes)))


@variation(Stage.EDITING, *GEMMA)
def sliding_layers_alone(case):
    case.edit(CONFIG, layer_types=[SLIDING] * (case.read(CONFIG).get("num_hidden_layers") or 4))
    case.may_warn("layers a sliding window", "running")


@variation(Stage.EDITING, *ROTARY)
def partial_rotation_asked_for(case):
    case.edit(CONFIG, partial_rotary_factor=0.5)
    case.may_warn("partial_rotary_factor")


@variation(Stage.EDITING)
def setting_of_no_library(case):
    case.edit(CONFIG, my_own_note="second try")
    case.may_warn("my_own_note")


def in_either_order(case, *absent, **changes):
    case.edit(CONFIG, *absent, **changes)
    if case.rng.random() < 0.5:
        case.write(CONFIG, dict(reversed(case.read(CONFIG).items())))
        case.story.append("in reverse order")


@variation(Stage.EDITING, "gpt2", "mixtral", "qwen3_moe", weight=3)
def setting_under_its_alias(case):
    config = case.read(CONFIG)
    aliases = transformers.CONFIG_MAPPING[case.name].attribute_map
    pairs = [pair for a, b in aliases.items() for pair in [(a, b), (b, a)] if config.get(pair[0])]
    if not pairs:
        return
    old, new = case.rng.choice(pairs)
    how = case.rng.choice(["renamed", "both", "old is stale", "new is stale"])
    if how == "renamed":
        case.edit(CONFIG, old, **{new: config[old]})
    else:
        stale = {"both": {}, "old is stale": {old: 2}, "new is stale": {new: 2}}[how]
        in_either_order(case, **{new: config[old]} | stale)
        case.may_warn(f"{old}.*{new}|{new}.*{old}")
        if stale and "layer" in old:
            case.may_refuse(r"\.2\.")


def old_rope(case, scaling, base):
    if case.rng.random() < 0.5:
        kept = case.rng.random() < 0.5
        scaling = {"type": scaling["rope_type"]} | {
            key: value for key, value in scaling.items() if kept or key != "rope_type"
        }
        if case.name in GEMMA and not kept:
            case.may_warn("overlooks it unless it is called rope_type", "outputs")
    if scaling == {"rope_type": "default"}:
        scaling = None
    local = {"rope_local_base_freq": base / 10} if case.name in GEMMA else {}
    return {"rope_theta": base, "rope_scaling": scaling} | local


def new_rope(case, scaling, base):
    parameters = scaling | {"rope_theta": base}
    if case.name in GEMMA:
        parameters = {FULL: parameters, SLIDING: {"rope_type": "default", "rope_theta": base / 10}}
    return {"rope_parameters": parameters}


@variation(Stage.EDITING, *ROTARY, weight=8)
def rope_in_each_spelling(case):
    scalings = SCALINGS + [LLAMA3] * (case.name in LLAMAS)
    first, second = case.rng.choices(scalings, k=2)
    old, new = old_rope(case, first, 300.0), new_rope(case, first, 300.0)
    other = new_rope(case, second, 2000)
    choices = [old, new, old | new, old | other, old | {"rope_parameters": None}]
    choices += [other | {key: old[key]} for key in old]
    keys = ["rope_parameters", "rope_scaling", "rope_theta", "rope_local_base_freq"]
    in_either_order(case, *keys, **case.rng.choice(choices))
    case.may_warn("rope_parameters")


@variation(Stage.EDITING, *ROTARY, weight=2)
def rare_rope_scaling(case):
    scaling = case.rng.choice(RARE_SCALINGS)
    spelled = case.rng.choice([old_rope, new_rope])(case, scaling, 300.0)
    case.edit(CONFIG, "rope_parameters", "rope_scaling", **spelled)
    if scaling["rope_type"] == "dynamic":
        case.may_warn("dynamic")
    if case.name not in LLAMAS:
        case.may_refuse("llama3. rope scaling")
    if case.name in GEMMA:
        case.may_refuse("attention_factor or mscale")
    case.may_refuse("truncate = false|beta_fast")
