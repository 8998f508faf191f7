"""The data in a report page."""

import json
import re

PICTURE = ["rms", "least", "most", "exponent", "first", "bins", "cells", "coldest", "hottest"]
PICTURE += ["own", "not_finite"]


def page_tensors(path):
    """Each one's short name, role and picture, in the page's order."""
    data = re.search(r'type="application/json">(.*?)</script>', path.read_text("utf-8"), re.S)[1]
    pieces = []

    def piece(item):
        if isinstance(item, int):
            return pieces[item]
        pieces.append(item)
        return item

    for _, fields in json.loads(data)[1:]:
        for short, kind, picture in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
            picture = picture and dict(zip(PICTURE, picture, strict=True))
            yield {"short": piece(short), "role": piece(kind)[0], "picture": picture}
