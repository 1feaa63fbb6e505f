import taskevents


@taskevents.job
def double(run, number):
    return 2 * number


@taskevents.job
def broken(run):
    run.diagnose("connecting as hunter2", level="error")
    raise KeyError("hunter2")


@taskevents.job
def asks(run, data):
    return run.ask("go", data).value


@taskevents.job(max_attempts=2, backoff=0)
def everything(run):
    """Fails once, waits for an answer and for children, and writes every kind of event."""
    if run.attempt == 1:
        run.write("Kept. ")
        run.progress(1, 4, "Starting")
        run.checkpoint(started=True)
        with run.step("Draft"):
            run.write("Half an ans")
            run.progress(2, 4, "Drafting")
            run.flush()
            raise ConnectionError("The line dropped.")
    if run.attempt == 2:
        with run.step("Draft"), run.step("Polish"):
            run.write("A whole answer.")
            run.metric(loss=0.5)
            run.update(rows=7)
            run.metric(loss=0.25, speed=3)
            run.log("Müller is late", level="warning")
            run.log("No address", level="error")
        run.emit("row_saved", {"n": 7})
        run.checkpoint(drafted=True)
    run.ask("send", {"question": "Send it?"})
    return {"sum": sum(run.map("parts", double, [1, 2]))}
