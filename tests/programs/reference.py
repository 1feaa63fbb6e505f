"""The reference interpreter: the outcome of an uninterrupted run, computed without taskevents."""

from collections import Counter
from dataclasses import dataclass, field

from tests.programs.syntax import (
    Ask,
    Checkpoint,
    Gather,
    Guard,
    Loop,
    Map,
    Metric,
    Once,
    Try,
    Write,
    build_child_result,
    format_path,
    get_call_name,
    get_metric_value,
)


@dataclass
class Expected:
    result: list = field(default_factory=list)
    text: dict = field(default_factory=dict)
    metrics: dict = field(default_factory=dict)
    rows: list = field(default_factory=list)
    values: dict = field(default_factory=dict)  # What each `once`, `ask` and `map` returns, by path.
    once_calls: Counter = field(default_factory=Counter)
    child_calls: Counter = field(default_factory=Counter)
    prompt_counts: Counter = field(default_factory=Counter)
    ambiguous_names: set = field(default_factory=set)  # The names that `InvalidPayload` may refuse.


def compute_expected(program):
    interpreter = Interpreter(program)
    interpreter.expected.result = interpreter.evaluate_block(program.body, (), "")
    return interpreter.expected


class Interpreter:
    def __init__(self, program):
        self.program = program
        self.expected = Expected()
        self.position = ()
        self.used_names = set()
        self.checkpointed_questions = set()

    def evaluate_block(self, statements, path, branch):
        values = []
        for index, statement in enumerate(statements):
            values += self.evaluate_statement(statement, (*path, index), branch)
        return values

    def evaluate_statement(self, statement, path, branch):
        """Return the values of the calls that `statement` makes."""
        expected = self.expected
        match statement:
            case Write(stream):
                earlier_text = expected.text.get(stream + branch, "")
                expected.text[stream + branch] = f"{earlier_text}<{format_path(path)}>"
            case Metric(name):
                expected.metrics[name + branch] = get_metric_value(path)
            case Checkpoint():
                self.record_checkpoint(path)
            case Guard(body, rolls_back):
                values = self.evaluate_block(body, path, branch)
                if not rolls_back:
                    expected.rows.append(format_path(path))
                    self.record_checkpoint((*path, len(body)))
                return values
            case Try(body):
                return self.evaluate_block(body, path, branch)
            case Loop(body, count):
                return self.evaluate_block([Try(body)] * count, path, branch)
            case Gather(branches):
                values = []
                for index, body in enumerate(branches):
                    values += self.evaluate_block(body, (*path, index), f" {format_path((*path, index))}")
                return values
            case Ask() | Once() | Map():
                expected.values[path] = self.evaluate_call(statement, path, branch)
                return [expected.values[path]]
        return []

    def evaluate_call(self, statement, path, branch):
        expected = self.expected
        match statement:
            case Ask(name):
                question = name, branch, "" if self.program.repeats_calls else format_path(self.position)
                if question in self.checkpointed_questions:
                    expected.ambiguous_names.add(name)
                expected.prompt_counts[question] += 1
                return f"answer {expected.prompt_counts[question]} to {question}"
            case Once(body):
                self.record_name(statement, path, statement.changes_argument)
                values = self.evaluate_block(body, path, branch)
                if statement.raises:
                    return "raised", path
                expected.once_calls[path] += 1
                return "returned", path, values
            case Map(items):
                self.record_name(statement, path, statement.changes_items)
                expected.child_calls.update(repr((path, item)) for item in items)
                return [build_child_result((path, item)) for item in items]

    def record_name(self, statement, path, changes_between_attempts):
        name = get_call_name(statement, path)
        if changes_between_attempts or (type(statement), name) in self.used_names:
            self.expected.ambiguous_names.add(name)
        self.used_names.add((type(statement), name))

    def record_checkpoint(self, position):
        self.position = position
        self.checkpointed_questions.update(self.expected.prompt_counts)
