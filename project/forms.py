from typing import Any

from django import forms
from django.core.files.uploadedfile import UploadedFile

MAX_MEGABYTES = 5


class UploadForm(forms.Form):
    file = forms.FileField(max_length=255, error_messages={"required": "Choose a CSV file first."})

    def clean_file(self) -> UploadedFile[Any]:
        file: UploadedFile[Any] = self.cleaned_data["file"]
        if (file.size or 0) > MAX_MEGABYTES * 1_000_000:
            raise forms.ValidationError(f"The file is larger than the demo's limit of {MAX_MEGABYTES} MB.")
        return file
