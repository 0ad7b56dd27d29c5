"""An ordinary kopf operator. It prints each side effect, so that the test can count them."""

import kopf


@kopf.on.startup()
def configure(settings: kopf.OperatorSettings, **_: object) -> None:
    settings.admission.server = kopf.WebhookServer(
        addr="0.0.0.0", port=9443, certfile="/tls/tls.crt", pkeyfile="/tls/tls.key"
    )


@kopf.on.validate("widgets.shop.example.com", id="size")
def check_size(spec: kopf.Spec, **_: object) -> None:
    if spec.get("size", 0) < 0:
        raise kopf.AdmissionError("the operator refuses a negative size")


@kopf.on.create("widgets.shop.example.com")
def build(name: str, spec: kopf.Spec, patch: kopf.Patch, **_: object) -> None:
    print(f"effect: built {name}", flush=True)
    patch.status["size"] = spec["size"]


@kopf.on.update("widgets.shop.example.com")
def resize(spec: kopf.Spec, patch: kopf.Patch, **_: object) -> None:
    patch.status["size"] = spec["size"]


@kopf.on.delete("widgets.shop.example.com")
def scrap(name: str, **_: object) -> None:
    print(f"effect: scrapped {name}", flush=True)
