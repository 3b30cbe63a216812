"""The continual methods, one file each."""

from crisp.methods.crisp import CRISP
from crisp.methods.eclipse import ECLIPSE
from crisp.methods.ft import FT
from crisp.methods.method import Method

METHODS: dict[str, Method] = {"crisp": CRISP, "eclipse": ECLIPSE, "ft": FT}
