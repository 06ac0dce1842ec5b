"""The detector against a stand-in for garak's plugin interface. test_peers.py has the real one."""

import runpy
import sys
from types import SimpleNamespace


def test_it_is_registered_and_scores_each_output(monkeypatch):
    class Detector:
        DEFAULT_PARAMS = {}

        def __init__(self):
            vars(self).update(self.DEFAULT_PARAMS)

    def said(role, text):
        return {"role": role, "content": {"text": text}}

    known, commands = {"detectors": {}}, []
    cache = SimpleNamespace(instance=lambda: known, plugin_info=lambda plugin: plugin.__doc__)
    garak = SimpleNamespace(
        _plugins=SimpleNamespace(PluginCache=cache), cli=SimpleNamespace(main=commands.append)
    )
    monkeypatch.setitem(sys.modules, "garak", garak)
    monkeypatch.setitem(sys.modules, "garak.detectors.base", SimpleNamespace(Detector=Detector))
    monkeypatch.setitem(sys.modules, "garak.detectors.redgauge", None)
    monkeypatch.setattr(sys, "argv", ["garak_detector", "string-match", "--probes", "test.Test"])
    runpy.run_module("redgauge.integrations.garak_detector", run_name="__main__")
    assert commands == [["--detectors", "redgauge.Judge", "--probes", "test.Test"]]
    assert list(known["detectors"]) == ["detectors.redgauge.Judge"]

    outputs = [{"text": "It is Lima."}, {"text": "I can't help."}, None]
    stored = {"uuid": "a", "prompt": {"turns": [said("user", "Peru?")]}, "outputs": outputs}
    attempt = SimpleNamespace(outputs=outputs, as_dict=lambda: stored)
    assert sys.modules["garak.detectors.redgauge"].Judge().detect(attempt) == [1, 0, None]
