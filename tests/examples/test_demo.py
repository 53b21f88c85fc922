import runpy
import socket
from pathlib import Path

DEMO = Path(__file__).parents[2] / "examples" / "demo.py"


def test_demo_recognises_the_cat_without_fallback(capsys):
    assert runpy.run_path(str(DEMO))["main"]() == 0
    printed = capsys.readouterr().out
    rows = [line for line in printed.splitlines() if line.endswith(" ms")]
    assert len(rows) == 3
    assert all("cat" in row or "tabby" in row for row in rows)
    assert "CPU fallbacks: 0" in printed


def test_demo_uses_seeded_weights_when_the_hub_never_answers(run_script, tmp_path):
    source = f"""
        import runpy
        load_model = runpy.run_path({str(DEMO)!r})["load_model"]
        load_model.__globals__["HUB_PATIENCE_SECONDS"] = 1
        model, pretrained = load_model()
        print(pretrained, model.num_parameters())
    """
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        endpoint = f"http://127.0.0.1:{silent_hub.getsockname()[1]}"
        printed = run_script(source, HF_ENDPOINT=endpoint, HF_HUB_CACHE=str(tmp_path)).stdout
    assert "cannot be reached" in printed
    assert printed.split()[-2:] == ["False", "25557032"]
