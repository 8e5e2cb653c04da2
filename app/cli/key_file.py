"""The file in the data directory where `serve` keeps the admin key that it made, and the client commands find it."""

from pathlib import Path

KEY_FILE = "admin.key"


def read_key(data_dir: Path) -> str:
    """Empty if there is none, or if it is another user's."""
    try:
        return (data_dir / KEY_FILE).read_text(errors="replace").strip()
    except OSError:
        return ""
