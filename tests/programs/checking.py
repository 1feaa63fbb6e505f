"""The property: however a program is interrupted, it has the outcome of an uninterrupted run."""

from collections import Counter

from hypothesis import HealthCheck, given, note, seed, settings

import taskevents
from taskevents.testing import run_jobs
from tests.core.reading import state
from tests.programs.execution import Execution, aexecute_program, current_execution, execute_program
from tests.programs.reference import compute_expected
from tests.site.models import Row


def check_generated_programs(owner, cases, *, random_seed=0, **options):
    @seed(random_seed)
    @settings(
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
        **options,
    )
    @given(cases)
    def check_case(case):
        note(repr(case))
        check_program(owner, *case)

    check_case()


def check_program(owner, program, interruptions=()):
    """Return the task's status. The first word of an assertion's message names what differs."""
    expected, execution = compute_expected(program), Execution(program, interruptions)
    Row.objects.all().delete()
    final, prompt_counts = run_to_end(owner, execution)

    assert_equal("suppressed_errors", execution.suppressed_errors, [])
    for path, value in execution.values:
        # `repr` distinguishes 1, 1.0 and True, which are equal.
        assert_equal(f"value of the call at {path}", repr(value), repr(expected.values[path]))
    once_calls, rows = count_once_calls(execution), sorted(Row.objects.values_list("batch", flat=True))

    if final["status"] == "failed" and is_justified_refusal(execution.last_errors, expected):
        assert_equal("once_calls in excess", once_calls - expected.once_calls, Counter())
        assert_equal("rows in excess", Counter(rows) - Counter(expected.rows), Counter())
        return "failed"

    assert_equal(f"status after {execution.last_errors!r}", final["status"], "completed")
    assert_equal("result", final["result"], repr(expected.result))
    assert_equal("text", final["text"], expected.text)
    assert_equal("metrics", final["metrics"], expected.metrics)
    assert_equal("rows", rows, sorted(expected.rows))
    assert_equal("once_calls", once_calls, expected.once_calls)
    assert_equal("prompt_counts", prompt_counts, expected.prompt_counts)
    child_calls = {item: count for item, count in execution.child_calls.items() if "extra" not in item}
    assert_equal("child_calls", child_calls, dict(expected.child_calls))
    return "completed"


def assert_equal(description, actual, expected):
    assert actual == expected, f"{description}: got {actual!r}, expected {expected!r}"


def run_to_end(owner, execution):
    """Run the job, answering one prompt at a time. Return its final state and the count of each question."""
    job = aexecute_program if execution.program.is_async else execute_program
    task = job.using(owner=owner, max_attempts=len(execution.pending_interruptions) + 1).enqueue()
    prompt_counts = Counter()
    with current_execution.set(execution):
        try:
            while True:
                run_jobs(raise_errors=False)
                if not (prompts := taskevents.snapshot(task).state["prompts"]):
                    return state(task), prompt_counts
                prompt_id, prompt = prompts.popitem()
                question = prompt["name"], prompt["data"]["branch"], prompt["data"]["position"]
                prompt_counts[question] += 1
                assert prompt_counts.total() < 1000, f"prompt_counts: the job asks without end: {question}"
                taskevents.answer(task, prompt_id, f"answer {prompt_counts[question]} to {question}")
        finally:
            # A failed task leaves its children running, and they must not run in the next example.
            taskevents.cancel(task, force=True)
            execution.pending_interruptions.clear()
            run_jobs(raise_errors=False)


def count_once_calls(execution):
    """Count the calls that returned, except repeats that no implementation can prevent.

    If one branch loses the worker, another may be between its function's return and the result's commit.
    """
    last_attempts = {path: attempt for path, attempt, _ in execution.once_calls}
    return Counter(
        path
        for path, attempt, is_concurrent in execution.once_calls
        if not (is_concurrent and attempt in execution.lost_attempts and attempt != last_attempts[path])
    )


def is_justified_refusal(errors, expected):
    """Whether an `InvalidPayload` names a call that is ambiguous in this program."""
    messages = [str(error) for error in errors if isinstance(error, taskevents.InvalidPayload)]
    return any(repr(name) in message for name in expected.ambiguous_names for message in messages)
