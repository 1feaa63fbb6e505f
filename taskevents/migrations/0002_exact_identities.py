from django.db import migrations, models

import taskevents.fields


class Migration(migrations.Migration):
    dependencies = [
        ("taskevents", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="saved",
            name="metadata",
            field=models.TextField(null=True),
        ),
        migrations.AddField(
            model_name="task",
            name="former_owner",
            field=models.CharField(blank=True, db_index=True, max_length=255, null=True),
        ),
        migrations.AlterField(
            model_name="task",
            name="key",
            field=taskevents.fields.ExactField(blank=True, max_length=200, verbose_name="key"),
        ),
        migrations.AlterField(
            model_name="task",
            name="scope",
            field=taskevents.fields.ExactField(blank=True, max_length=200, verbose_name="scope"),
        ),
        migrations.AlterField(
            model_name="task",
            name="subject_id",
            field=taskevents.fields.ExactField(blank=True, max_length=200),
        ),
    ]
