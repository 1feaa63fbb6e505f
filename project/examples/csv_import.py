"""An import that outlives its worker: each batch of rows commits together with a checkpoint."""

import time

from django.conf import settings
from django.template.defaultfilters import pluralize
from django.urls import reverse

import taskevents
from project.models import Record, Upload
from project.tables import Unreadable, read_table

BATCHES = 60


# The lease is short so that you see a killed worker replaced in seconds. The default is 60.
@taskevents.job(max_attempts=20, lease=3, backoff=(0.5, 1))
def import_csv(run: taskevents.Run, upload_id: int) -> dict[str, object]:
    upload = Upload.objects.get(pk=upload_id)
    try:
        with upload.file.open("rb") as file:
            table = read_table(file.read())
    except Unreadable as error:
        raise taskevents.Failure(str(error)) from None
    upload.columns = table.columns
    upload.save()
    rows, width = table.rows, len(upload.columns)

    if done := run.saved.get("done", 0):
        run.log(f"Carrying on from the checkpoint, after row {done}")
    else:
        run.log(f"Found {len(rows)} row{pluralize(len(rows))} of {', '.join(upload.columns)}")
        if not table.is_unicode:
            run.log("Read as Windows-1252. If letters look wrong, save the file as UTF-8", level="warning")
        if table.titles:
            run.log(f"Ignored what is above the header on line {table.header.line}", level="warning")

    size = len(rows) // BATCHES or 1
    for start in range(done, len(rows), size):
        batch, records = rows[start : start + size], []
        for row in batch:
            if len(row.cells) < width or any(row.cells[width:]):
                run.log(f"Skipped line {row.line}: {len(row.cells)} cells, not {width}", level="warning")
            else:
                records.append(Record(upload=upload, line=row.line, cells=row.cells[:width]))
        with run.guard():
            Record.objects.bulk_create(records, batch_size=1000)
            run.checkpoint(done=start + len(batch))
        run.progress(start + len(batch), len(rows), "Rows read")
        time.sleep(settings.DEMO_PAUSE)

    imported = upload.records.count()
    return {
        "imported": imported,
        "skipped": len(rows) - imported,
        "url": reverse("records", args=[upload_id]),
    }
