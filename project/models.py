from django.db import models


class Upload(models.Model):
    name = models.CharField(max_length=255)
    file = models.FileField(upload_to="uploads")
    columns = models.JSONField(default=list)

    def __str__(self) -> str:
        return self.name


class Record(models.Model):
    """One imported row. No constraint stops a repeat: that is the work of `run.guard()`."""

    upload = models.ForeignKey(Upload, related_name="records", on_delete=models.CASCADE)
    line = models.PositiveIntegerField()
    cells = models.JSONField()

    class Meta:
        ordering = ["line"]
