import taskevents
from office.models import Invoice, Member


@taskevents.job
def price(run, number):
    return number * 10


@taskevents.job(max_attempts=2, backoff=0)
def send_invoices(run, sender):
    if run.attempt == 1:
        run.write("A false start")
        raise ConnectionError
    with run.step("Writing"):
        for number in run.track(range(run.saved.get("done", 0), 3)):
            with run.guard():
                Invoice.objects.create(number=number)
                run.checkpoint(done=number + 1)
    total = sum(run.map("prices", price, [1, 2]))
    reply = run.ask("send", {"question": "Send <b>3</b> invoices?"}, to=Member.objects.get(pk=sender))
    run.metric(total=total)
    run.write("Sent")
    return {"total": total, "approved": reply.by.email, "invoices": Invoice.objects.using("default").count()}
