from xlapatch.system.text import LINE_END as LINE_END  # SHIM
from xlapatch.system.text import Splice as Splice  # SHIM
from xlapatch.system.text import spliced as spliced  # SHIM
