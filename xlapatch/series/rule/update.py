from xlapatch.series.rule import NEW_CHECKSUM as NEW_CHECKSUM  # SHIM
from xlapatch.series.rule import OLD_CHECKSUM as OLD_CHECKSUM  # SHIM
from xlapatch.series.rule import RuleUpdate as RuleUpdate  # SHIM
