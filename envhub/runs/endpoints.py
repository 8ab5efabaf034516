"""Naming model services. Only admins get here, so only they decide where workers connect."""

import re
from urllib.parse import urlsplit

from django import forms

from envhub.runs.models import Endpoint


class EndpointForm(forms.ModelForm):
    class Meta:
        model = Endpoint
        fields = ["name", "base_url", "key_variable", "input_price", "cached_price", "output_price"]
        labels = {"base_url": "Base URL"}
        help_texts = {
            "base_url": "Such as http://localhost:8080/v1",
            "key_variable": "The name of a variable in the workers' environment, never the key itself.",
            "input_price": "Dollars per million tokens.",
        }

    def clean_base_url(self) -> str:
        url = self.cleaned_data["base_url"].rstrip("/")
        try:
            parts = urlsplit(url)
            parts.port  # noqa: B018  (reading it checks it)
        except ValueError as error:
            raise forms.ValidationError(f"This is not an address: {error}.") from None
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise forms.ValidationError("Give an address that starts with http:// or https://.")
        if parts.username or parts.password or parts.query:
            raise forms.ValidationError("Keep keys out of the address, and name a key variable.")
        return url

    def clean_key_variable(self) -> str:
        name = self.cleaned_data["key_variable"]
        if name and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise forms.ValidationError(
                "Give a variable's name in capitals, such as MODEL_API_KEY, not the key."
            )
        return name

    def clean(self) -> None:
        super().clean()
        for name in ("input_price", "cached_price", "output_price"):
            if (self.cleaned_data.get(name) or 0) < 0:
                self.add_error(name, "A price cannot be negative.")
