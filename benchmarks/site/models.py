"""The textbook recipe's tables."""

from django.db import models


class Stream(models.Model):
    head = models.PositiveIntegerField(default=0)


class Entry(models.Model):
    stream = models.ForeignKey(Stream, models.CASCADE, db_index=False)
    seq = models.PositiveIntegerField()
    type = models.CharField(max_length=100)
    data = models.JSONField()
    at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["stream", "seq"], name="one_entry_per_seq")]
