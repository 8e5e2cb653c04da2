"""The file in the data directory where `serve` keeps the admin key that it made, and the client commands find it."""

from pathlib import Path

KEY_FILE = "admin.key"


def read_key(data_dir: Path) -> str:
    """The stored key, or an empty string if the file is missing or unreadable."""
    try:
        return (data_dir / KEY_FILE).read_text(errors="replace").strip()
    except OSError:
        return ""
