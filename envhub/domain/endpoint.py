from envhub.domain.step import Usage
from envhub.domain.value import FrozenValue


class Endpoint(FrozenValue, frozen=True, kw_only=True):
    """A model service. Only the name of its key is stored; the key stays in the worker's environment."""

    name: str
    base_url: str
    key_variable: str = ""
    # Dollars per million tokens.
    input_price: float | None = None
    cached_price: float | None = None
    output_price: float | None = None

    def usage(self, *, input_tokens: int, output_tokens: int, cached_tokens: int = 0) -> Usage:
        usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens, cached_tokens=cached_tokens)
        if self.input_price is not None and self.output_price is not None:
            cached_price = self.input_price if self.cached_price is None else self.cached_price
            fresh = (input_tokens - cached_tokens) * self.input_price
            usage.cost = (fresh + cached_tokens * cached_price + output_tokens * self.output_price) / 1e6
        return usage
