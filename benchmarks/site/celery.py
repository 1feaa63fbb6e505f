from celery import Celery

app = Celery("benchmarks", include=["benchmarks.site.jobs"])
app.config_from_object("django.conf:settings", namespace="CELERY")
app.set_default()
