"""Patterns by which published tokenizers split text."""

CONTRACTIONS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"


def cased(ending, limit=""):
    upper = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}" + limit + "]"
    lower = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}" + limit + "]"
    return f"{LEAD}{upper}*{lower}+{ending}|{LEAD}{upper}+{lower}*{ending}"


CL100K = f"{CONTRACTIONS}|{LEAD}" + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
QWEN2 = CL100K.replace("{1,3}", "")
TEKKEN = cased("") + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES
O200K = cased(CONTRACTIONS + "?") + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES
KIMI = r"[\p{Han}]+|" + cased(CONTRACTIONS + "?", r"&&[^\p{Han}]")
KIMI += r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
