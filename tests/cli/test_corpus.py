"""The program gives each corpus case's stated answers."""

import pytest
from corpus_cases import CASES, check_case


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    check_case(name)
