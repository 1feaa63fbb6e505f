"""LangGraph's `ToolNode(handle_tool_errors=True)` gives a tool's `Exception` to the model, and continues."""

import asyncio
from pathlib import Path

import pytest
from django.db import connections
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import taskevents
from taskevents.testing import run_jobs
from tests.core.reading import events, in_threads, state
from tests.integrations.journal import append_entry, read_entries
from tests.jobs.gates import arrive, await_arrival
from tests.jobs.queues import watch_to_end
from tests.support.waiting import await_for, wait_for

pytestmark = pytest.mark.integration


@pytest.fixture(autouse=True)
def _disable_tracing(monkeypatch):
    """LangSmith would upload traces if the developer's environment enabled it."""
    monkeypatch.setenv("LANGSMITH_TRACING_V2", "false")


class ScriptedModel(BaseChatModel):
    """Makes the tool calls of `script`, a list for each turn. Like a real model, it may ignore an error."""

    script: list
    directory: str

    @property
    def _llm_type(self):
        return "scripted"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        replies = [message for message in messages if isinstance(message, ToolMessage)]
        for reply in replies:
            if reply.status == "error":
                append_entry(self.directory, "tool_errors", repr(reply.content))
        turn = sum(isinstance(message, AIMessage) for message in messages)
        if turn == len(self.script) or any(reply.content == "declined" for reply in replies):
            message = AIMessage(", ".join(reply.content for reply in replies))
        else:
            tool_calls = [
                {"name": tool_name, "args": {"name": argument}, "id": f"{turn}.{index}"}
                for index, (tool_name, argument) in enumerate(self.script[turn])
            ]
            message = AIMessage("", tool_calls=tool_calls)
        return ChatResult(generations=[ChatGeneration(message=message)])


def build_tools(run, directory):
    def request_approval(name: str):
        return "approved" if run.ask(name, {"question": "Send the mail?"}).value else "declined"

    async def arequest_approval(name: str):
        return "approved" if (await run.aask(name, {"question": "Send the mail?"})).value else "declined"

    def send_mail(name: str):
        append_entry(directory, "mail", name)
        return "sent"

    async def asend_mail(name: str):
        return await asyncio.to_thread(send_mail, name)

    def send_if_approved(name: str):
        return run.once(name, send_mail, name) if request_approval(name) == "approved" else "declined"

    async def asend_if_approved(name: str):
        approved = await arequest_approval(name) == "approved"
        return await run.aonce(name, asend_mail, name) if approved else "declined"

    # `progress` returns None, so these two repeat it until it raises.
    def search(name: str):
        arrive(Path(directory, name))
        wait_for(lambda: run.progress(1), message="run.progress to raise")

    async def asearch(name: str):
        arrive(Path(directory, name))
        await await_for(lambda: run.progress(1), message="run.progress to raise")

    return [
        build_tool(request_approval, arequest_approval),
        build_tool(send_mail, asend_mail),
        build_tool(send_if_approved, asend_if_approved),
        build_tool(search, asearch),
    ]


def build_tool(function, coroutine_function):
    def call_and_close_connections(name: str):
        try:
            return function(name)
        finally:
            connections.close_all()  # ToolNode calls sync tools on a thread pool of its own.

    return StructuredTool.from_function(
        call_and_close_connections, coroutine_function, name=function.__name__, description=function.__name__
    )


def build_graph(run, directory, script):
    model = ScriptedModel(script=script, directory=directory)
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda graph_state: {"messages": [model.invoke(graph_state["messages"])]})
    graph.add_node("tools", ToolNode(build_tools(run, directory), handle_tool_errors=True))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    return graph.compile()


@taskevents.job
def run_agent(run, directory, script):
    output = build_graph(run, directory, script).invoke({"messages": [HumanMessage("Send the mail.")]})
    return output["messages"][-1].content


@taskevents.job
async def arun_agent(run, directory, script):
    output = await build_graph(run, directory, script).ainvoke({"messages": [HumanMessage("Send the mail.")]})
    return output["messages"][-1].content


sync_and_async = pytest.mark.parametrize("agent", [run_agent, arun_agent], ids=["sync", "async"])
single_and_parallel = pytest.mark.parametrize(
    "names", [["legal"], ["legal", "finance", "sales"]], ids=["single", "parallel"]
)


def build_script(first_tool_name, names):
    return [[(first_tool_name, name) for name in names], [("send_mail", "customer")]]


def get_open_prompt_names(task):
    return sorted(prompt["name"] for prompt in state(task)["prompts"].values())


def assert_graph_stopped(directory):
    assert read_entries(directory, "mail") == []
    assert read_entries(directory, "tool_errors") == []


@sync_and_async
@single_and_parallel
def test_mail_is_sent_once_and_only_after_every_approval(held, user, tmp_path, agent, names):
    task = agent.using(owner=user).enqueue(str(tmp_path), build_script("request_approval", names))
    run_jobs()
    for index, name in enumerate(names):
        assert_graph_stopped(tmp_path)
        assert state(task)["status"] == "waiting"
        assert get_open_prompt_names(task) == sorted(names[index:])
        taskevents.answer(task, name, True, by=user)
        run_jobs()
    final = state(task)
    assert (final["status"], final["result"]) == ("completed", "approved, " * len(names) + "sent")
    assert read_entries(tmp_path, "mail") == ["customer"]
    assert len(events(task, "task.asked")) == len(names)


@sync_and_async
def test_no_mail_is_sent_after_a_declined_approval(held, user, tmp_path, agent):
    task = agent.using(owner=user).enqueue(str(tmp_path), build_script("request_approval", ["legal"]))
    run_jobs()
    taskevents.answer(task, "legal", False, by=user)
    run_jobs()
    assert state(task)["result"] == "declined"
    assert_graph_stopped(tmp_path)


@sync_and_async
def test_parallel_tools_that_ask_and_then_send_each_send_once(held, user, tmp_path, agent):
    names = ["ann", "bob", "cy"]
    task = agent.using(owner=user).enqueue(str(tmp_path), [[("send_if_approved", name) for name in names]])
    run_jobs()
    for index, name in enumerate(names):
        assert set(read_entries(tmp_path, "mail")) <= set(names[:index])
        assert read_entries(tmp_path, "tool_errors") == []
        taskevents.answer(task, name, True, by=user)
        run_jobs()
    assert state(task)["result"] == "sent, sent, sent"
    assert sorted(read_entries(tmp_path, "mail")) == names


@sync_and_async
@single_and_parallel
def test_a_cancel_during_a_tool_call_stops_the_graph(held, tmp_path, agent, names):
    task = agent.enqueue(str(tmp_path), build_script("search", names))

    def cancel_during_search():
        for name in names:
            await_arrival(tmp_path / name)
        taskevents.cancel(task)

    in_threads(run_jobs, cancel_during_search)
    assert_graph_stopped(tmp_path)
    assert state(task)["status"] == "cancelled"


@sync_and_async
def test_a_cancel_during_an_open_approval_sends_no_mail(held, user, tmp_path, agent):
    task = agent.using(owner=user).enqueue(str(tmp_path), build_script("request_approval", ["legal"]))
    run_jobs()
    taskevents.cancel(task)
    assert run_jobs() == 0
    assert_graph_stopped(tmp_path)
    assert state(task)["status"] == "cancelled"


@sync_and_async
def test_mail_is_sent_once_after_approval_on_a_queue_worker(queue, user, tmp_path, agent):
    queue.worker()
    names = ["legal", "finance"]
    task = agent.using(owner=user).enqueue(str(tmp_path), build_script("request_approval", names))
    wait_for(lambda: state(task)["status"] == "waiting", timeout=60)
    assert_graph_stopped(tmp_path)
    assert get_open_prompt_names(task) == sorted(names)

    for name in names:
        taskevents.answer(task, name, True, by=user)
    assert watch_to_end(task)["result"] == "approved, approved, sent"
    assert read_entries(tmp_path, "mail") == ["customer"]
