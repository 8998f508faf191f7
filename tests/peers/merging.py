"""Has mergekit merge models: merging.py < JOBS, which is JSON of {output folder: its config}.

It needs the packages of packers.txt on PYTHONPATH.
"""

import json
import sys

from mergekit.config import MergeConfiguration
from mergekit.merge import MergeOptions, run_merge

if __name__ == "__main__":
    options = MergeOptions(copy_tokenizer=False, write_model_card=False, quiet=True)
    for output, config in json.load(sys.stdin).items():
        run_merge(MergeConfiguration.model_validate(config), output, options)
