"""Generated job programs, interrupted at any point, against the reference interpreter.

For a longer run, set PROGRAM_EXAMPLES to the number of examples for each test, and pass `--timeout=0`.
PROGRAM_SEED selects other examples.
"""

import os

import pytest

from tests.programs.checking import check_generated_programs
from tests.programs.strategies import PROFILES, build_cases

# Each wait adds an attempt, so profiles with many waits get fewer examples.
EXAMPLE_COUNTS = {"text": 20, "metrics": 20, "questions": 10, "children": 10, "concurrency": 5, "mixed": 10}


def get_options(example_count):
    return {
        "max_examples": int(os.environ.get("PROGRAM_EXAMPLES", example_count)),
        "random_seed": int(os.environ.get("PROGRAM_SEED", "0")),
    }


@pytest.mark.parametrize("profile", PROFILES)
def test_interruptions_do_not_change_the_outcome(held, user, profile):
    check_generated_programs(user, build_cases(profile), **get_options(EXAMPLE_COUNTS[profile]))


@pytest.mark.parametrize("profile", ["text", "children"])
def test_an_ambiguous_program_is_refused_or_has_the_expected_outcome(held, user, profile):
    check_generated_programs(user, build_cases(profile, ambiguous=True), **get_options(10))


@pytest.mark.every_database
def test_interruptions_do_not_change_the_outcome_on_any_database(held, user):
    check_generated_programs(user, build_cases("mixed"), **get_options(5))
