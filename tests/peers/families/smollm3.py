"""SmolLM3."""

from peers.families.editing import older
from peers.families.row import DECODER, Family

FAMILIES = {
    "smollm3": Family(
        ["llama3"], DECODER | {"num_hidden_layers": 5}, publish=older(max_window_layers=28)
    ),
}
