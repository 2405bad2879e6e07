"""Recognises the files that editors, `patch`, merge tools and file managers leave beside the ones that people edit.

The rule goes by name alone, so ask it only about files that are new. One that XLA or a patch has is never a leftover.
"""

import re

_FILE_NAMES = (
    r".*~",  # The backups of Emacs, Vim and `cp -b`, numbered ones too.
    r"\.#.+|#.+#",  # Emacs' lock and auto-save.
    r"\.(.+\.)?sw[g-p]|.+\.sw[op]|4913|\.netrwhist",  # Vim's swap files, and its probe for a writable folder.
    r".+\.save(\.\d+)?|.+\.kate-swp|\.goutputstream-\w+|.+___jb_(tmp|old|bak)___",  # nano, Kate, gedit, JetBrains.
    r".+\.(orig|rej|bak|BAK)",  # patch, `sed -i.bak` and merge tools.
    r".+[._](BACKUP|BASE|LOCAL|REMOTE)[._]\d+(\.[^.]+)?",  # git mergetool.
    r"\._.+|\.DS_Store|Thumbs\.db|[Dd]esktop\.ini|\.directory|.+:Zone\.Identifier",  # File managers.
    r"\.nfs[0-9a-f]{8,}|\.fuse_hidden[0-9a-f]+",  # A deleted file that is still open.
)
_FILE = re.compile("|".join(_FILE_NAMES), re.DOTALL)
_FOLDERS = frozenset({".idea", ".vscode", ".vs", ".clwb", ".ijwb", ".pc", "__MACOSX", "__pycache__"})


def is_leftover(path: str) -> bool:
    """Tell whether a new file at this relative path is a tool's, and so belongs in no patch unless it is named."""
    *folders, name = path.split("/")
    in_clangd_index = "/.cache/clangd/" in f"/{path}"
    return bool(_FILE.fullmatch(name)) or not _FOLDERS.isdisjoint(folders) or in_clangd_index
