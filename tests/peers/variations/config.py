"""Settings: in each spelling, in two at once, null, absent, without effect, or beyond llama.cpp."""

import contextlib
import copy
import re

import transformers
from peers.families import FAMILIES, TOLERANCE, distance, model_of
from peers.judging import their_outputs
from peers.variations import Stage, variation

FULL, SLIDING = "full_attention", "sliding_attention"
CONFIGS = {
    name: transformers.CONFIG_MAPPING[name.split("+")[0]](
        **copy.deepcopy(row.settings)
    ).get_text_config()
    for name, row in FAMILIES.items()
}


def having(key):
    return [name for name, config in CONFIGS.items() if config.to_dict().get(key) is not None]


LLAMAS = ["llama", "mistral", "mixtral"]
QWENS = ["qwen2", "qwen3", "qwen3_moe"]
GEMMA = ["gemma3_text"]
ALL = list(FAMILIES)
CLASSIFIERS = [name for name in FAMILIES if name.endswith("+classifier")]
ROTARY = having("rope_parameters")
LATENT = [*having("kv_lora_rank"), "deepseek_v4"]
GROUPED = [name for name in having("num_key_value_heads") if name not in LATENT]
GROUPED_AND_ROTARY = set(GROUPED) & set(ROTARY)
SILU = [name for name in having("hidden_act") if CONFIGS[name].hidden_act == "silu"]
ALIASED = [name for name, config in CONFIGS.items() if config.attribute_map]

# These give other tensors.
SHAPES = [
    (GROUPED, {"num_key_value_heads": 4}),
    ([*LLAMAS, *QWENS, *GEMMA], {"num_key_value_heads": 1, "head_dim": 8}),
    ([*LLAMAS, *QWENS], {"tie_word_embeddings": True}),
    ([*GEMMA, "gpt2"], {"tie_word_embeddings": False}),
    (["llama"], {"attention_bias": True, "mlp_bias": True}),
    (["gpt2"], {"n_inner": 96}),
    (["bert"], {"type_vocab_size": 1}),
    (GEMMA, {"num_hidden_layers": 7, "sliding_window_pattern": 6}),
]
# These have no effect, or one that llama.cpp can have too.
CONVERTIBLE = [
    (SILU, {"hidden_act": "swish"}),
    (GEMMA, {"hidden_act": "relu"}),
    (GEMMA, {"hidden_activation": "gelu_new"}),
    (GEMMA, {"final_logit_softcapping": 2.0}),
    (GEMMA, {"query_pre_attn_scalar": 7, "sliding_window": 5}),
    (GEMMA, {"layer_types": [SLIDING, FULL] * 2}),
    (GEMMA, {"layer_types": [FULL] * 4}),
    (GEMMA, {"layer_types": [FULL, SLIDING, SLIDING, FULL]}),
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
    ([*LLAMAS, *QWENS, *GEMMA, "phi3"], {"original_max_position_embeddings": 32}),
    (ROTARY, {"max_position_embeddings": 1024}),
    (set(ALL) - set(CLASSIFIERS), {"architectures": ["TunedModel"]}),
    (ALL, {"bos_token_id": 0, "pad_token_id": -1}),
    (GROUPED_AND_ROTARY, {"partial_rotary_factor": 1.0}),
    (ALL, {"attention_dropout": 0.1}),
    (ALL, {"torch_dtype": "bfloat16", "use_cache": False, "_name_or_path": "org/tuned-phi3"}),
    (ALL, {"unsloth_version": "2025.1", "_attn_implementation_autoset": True}),
]
# These may be reported, by their first key, wherever they have an effect.
BEYOND = [
    (having("hidden_act"), {"hidden_act": "relu"}),
    (GEMMA, {"hidden_activation": "silu"}),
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
    (ALL, {"is_causal": False}),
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
# The families for which llama.cpp has less, and the words that say so.
ROPE_LIMITS = {
    "deepseek|glm4_moe_lite|glm_moe_dsa|kimi|.*mistral4": "follows only yarn whose mscale",
    "deepseek_v4": "attention factor of",
    "mimo|muse": "scales the rope",
    "gemma4|lfm3": "rope scaling, which weightmap does not convert",
    "modernbert": "rope_type = .default|scales the rope",
    "olmo3": "llama.cpp has one for all",
}
# Without one of these, transformers would build a model of billions of weights.
WIDTHS = r"model_type|.*(hidden|intermediate|vocab)_size.*|(num|n)_(local_|routed_)?experts"
ACTIVATIONS = ["silu", "relu", "gelu_pytorch_tanh"]
# The settings whose effect shows only in a longer text than the tests have.
FAR_REACHING = r"sliding_window|max_position_embeddings|attention_chunk_size|floor_scale|attn_scale"
FAR_REACHING += r"|attn_temperature_tuning|relative_attention_max_distance"
# What reports call a setting, other than its name.
WORDS = {
    "layer_types|sliding_window|max_position": "sliding[ _](window|layer)|layers with a window",
    "rope_parameters|head_dim|hidden_size|attention_heads": "mrope_section|whole pairs",
    "attention_heads": "fewer num_key_value_heads",
    "layer_types|num_hidden_layers": "num_kv_shared_layers",
    "ple_|ngram": "n-grams that",
    "original_max": "long_factor",
    "type_vocab_size": "token type for the second text",
    "is_gated_act": "only relu and gated-gelu",
    "bias": "has no place for .*bias",
    "no_rope_layer_interval": "no_rope_layers",
    "architectures": "a head that gives the model's answers",
}


def choose(case, table):
    return case.rng.choice([changes for names, changes in table if case.name in names])


def among(table):
    return {name for names, _ in table for name in names}


def may_report(case, key):
    others = [words for keys, words in WORDS.items() if re.search(keys, key)]
    pattern = "|".join([key.replace("_", "[_ ]"), *others])
    case.may_refuse(pattern)
    case.may_warn(pattern, "outputs")


def answers(case):
    try:
        return their_outputs(case)[0]
    except Exception:
        return None


def may_report_effect(case, key, change):
    """Makes a change, which may be reported if transformers then answers otherwise."""
    before = answers(case)
    change()
    after = answers(case)
    has_effect = before is None or after is None or distance(after, before) > TOLERANCE / 1000
    if has_effect or key == "architectures" or re.fullmatch(FAR_REACHING, key):
        may_report(case, key)


def remodel(case, changes):
    ids = {k: v for k, v in case.read("config.json").items() if k.endswith("_token_id")}
    settings = FAMILIES[case.name].settings | ids
    if "text_config" in settings:
        settings["text_config"] = settings["text_config"] | changes
    else:
        settings |= changes
    case.story.append(str(changes))
    model_of(case.name, settings).save_pretrained(case.folder)


def another_value(case):
    """Of any setting that is a switch, a number, an activation or a list of types."""
    choices = {}
    for key, value in case.settings.items():
        if isinstance(value, bool):
            choices[key] = [not value]
        elif isinstance(value, float):
            choices[key] = [value * 2 or 0.5, value / 2]
        elif isinstance(value, int) and not key.endswith("_token_id") and "vocab" not in key:
            choices[key] = [value * 2 or 1, value // 2]
        elif isinstance(value, str) and re.search("act(ivation)?(_f.*n)?$", key):
            choices[key] = [each for each in ACTIVATIONS if each != value]
        elif isinstance(value, list) and "layer" in key and len(set(value)) > 1:
            choices[key] = [case.rng.sample(value, len(value))]
    key = case.rng.choice([key for key in choices if not re.search("drop|init|loss|cache", key)])
    return key, case.rng.choice(choices[key])


@variation(Stage.MODELLING, *among(SHAPES), weight=2)
def other_shapes(case):
    remodel(case, choose(case, SHAPES))
    if case.name == "qwen2":
        case.may_refuse("head_dim of 8")


@variation(Stage.MODELLING, weight=8)
def built_with_another_value(case):
    key, value = another_value(case)

    def rebuild():
        # transformers refuses some values, and the model then stays as it was.
        with contextlib.suppress(Exception):
            remodel(case, {key: value})

    may_report_effect(case, key, rebuild)


@variation(Stage.MODELLING, *GROUPED)
def null_for_as_many_key_heads(case):
    """transformers 4 wrote that, and 5 refuses it for some families."""
    remodel(case, {"num_key_value_heads": 4})
    case.afterwards.append(lambda: case.configure(num_key_value_heads=None))


@variation(Stage.EDITING, weight=8)
def setting_absent_or_null(case):
    key = case.rng.choice([key for key in case.settings if not re.fullmatch(WIDTHS, key)])
    if case.rng.random() < 0.5:
        may_report_effect(case, key, lambda: case.configure(key))
    else:
        may_report_effect(case, key, lambda: case.configure(**{key: None}))
    if key.endswith("_bias"):
        case.may_warn("there is no such bias|which the weights lack")
    case.may_warn("will also stop at|no file names an eos_token", "extra stops")


@variation(Stage.EDITING, weight=8)
def convertible_setting(case):
    case.configure(**choose(case, CONVERTIBLE))


@variation(Stage.EDITING, weight=4)
def setting_beyond_llama_cpp(case):
    changes = choose(case, BEYOND)
    may_report_effect(case, next(iter(changes)), lambda: case.configure(**changes))
    if "use_bidirectional_attention" in changes:
        case.may_warn("gives only embeddings", "outputs", "missed stops")


@variation(Stage.EDITING, *GEMMA)
def sliding_layers_alone(case):
    case.configure(layer_types=[SLIDING] * (case.settings.get("num_hidden_layers") or 4))
    case.may_refuse("runs no encoder without")


@variation(Stage.EDITING, *ROTARY)
def partial_rotation_asked_for(case):
    case.configure(partial_rotary_factor=0.5)
    case.may_warn("partial_rotary_factor")


@variation(Stage.EDITING)
def setting_of_no_library(case):
    case.configure(my_own_note="second try")
    case.may_warn("my_own_note")


def in_either_order(case, *absent, **changes):
    case.configure(*absent, **changes)
    if case.rng.random() < 0.5:
        case.write_settings(dict(reversed(case.settings.items())))
        case.story.append("in reverse order")


@variation(Stage.EDITING, *ALIASED, weight=3)
def setting_under_its_alias(case):
    config, aliases = case.settings, CONFIGS[case.name].attribute_map
    pairs = [pair for a, b in aliases.items() for pair in [(a, b), (b, a)] if config.get(pair[0])]
    if not pairs:
        return
    old, new = case.rng.choice(pairs)
    how = case.rng.choice(["renamed", "both", "old is stale", "new is stale"])
    if how == "renamed":
        case.configure(old, **{new: config[old]})
    else:
        stale = {"both": {}, "old is stale": {old: 2}, "new is stale": {new: 2}}[how]
        in_either_order(case, **{new: config[old]} | stale)
        case.may_warn(f"{old}.*{new}|{new}.*{old}")
        if stale and "layer" in old:
            case.may_refuse(r"\.2\.")


def is_by_layer_type(case):
    return FULL in CONFIGS[case.name].rope_parameters


def own_rope(case):
    """What the family's rotary parameters have, whichever way they are scaled."""
    parameters = CONFIGS[case.name].rope_parameters
    pattern = "mrope_.*|partial_rotary_factor|llama_4_scaling_beta"
    return {key: value for key, value in parameters.items() if re.fullmatch(pattern, key)}


def old_rope(case, scaling, base):
    scaling = scaling | own_rope(case)
    if case.rng.random() < 0.5:
        kept = case.rng.random() < 0.5
        scaling = {"type": scaling["rope_type"]} | {
            key: value for key, value in scaling.items() if kept or key != "rope_type"
        }
        if is_by_layer_type(case) and not kept:
            case.may_warn("overlooks it unless it is called rope_type", "outputs")
    if scaling == {"rope_type": "default"}:
        scaling = None
    local = {"rope_local_base_freq": base / 10} if case.model_type == "gemma3_text" else {}
    return {"rope_theta": base, "rope_scaling": scaling} | local


def new_rope(case, scaling, base):
    parameters = scaling | own_rope(case) | {"rope_theta": base}
    if is_by_layer_type(case):
        local = base if case.name == "olmo3" else base / 10
        parameters = {FULL: parameters, SLIDING: {"rope_type": "default", "rope_theta": local}}
    return {"rope_parameters": parameters}


def may_refuse_rope(case):
    for names, words in ROPE_LIMITS.items():
        if re.match(names, case.name):
            case.may_refuse(words)
            case.may_warn("has the rotary setting .* and ignores")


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
    may_refuse_rope(case)


@variation(Stage.EDITING, *ROTARY, weight=2)
def rare_rope_scaling(case):
    scaling = case.rng.choice(RARE_SCALINGS)
    spelled = case.rng.choice([old_rope, new_rope])(case, scaling, 300.0)
    case.configure("rope_parameters", "rope_scaling", **spelled)
    if scaling["rope_type"] == "dynamic":
        case.may_warn("dynamic")
    if case.name == "gpt_oss" and scaling["rope_type"] == "yarn":
        case.may_warn("truncate off", "outputs")
    if case.name not in LLAMAS:
        case.may_refuse("llama3. rope scaling")
    if is_by_layer_type(case):
        case.may_refuse("attention_factor or mscale")
    case.may_refuse("truncate = false|beta_fast")
    may_refuse_rope(case)
