from django.db import models


class Row(models.Model):
    """The site's own data. Nothing is unique, so work done twice shows as a second row."""

    batch = models.CharField(max_length=100, default="")
    number = models.IntegerField(default=0)
