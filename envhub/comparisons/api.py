from ninja import Router

router = Router(tags=["comparisons"])
