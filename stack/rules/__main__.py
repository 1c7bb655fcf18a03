from stack.native import ROOT
from stack.rules import render

(ROOT / "alerts/rules.yml").write_text(render())
