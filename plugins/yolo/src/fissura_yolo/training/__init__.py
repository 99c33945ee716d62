"""Training. PyTorch and ultralytics are imported here and nowhere else.

Ultralytics reads these switches as it is imported. They stop it from probing the network, sending
usage events, running pip, unpickling arbitrary objects, and writing settings to the user's home.
"""

import os
import tempfile

_SETTINGS = tempfile.TemporaryDirectory(prefix="fissura-yolo-")
os.environ.update(
    YOLO_OFFLINE="true",
    YOLO_AUTOINSTALL="false",
    YOLO_VERBOSE="false",
    YOLO_CONFIG_DIR=_SETTINGS.name,
    ULTRALYTICS_SAFE_LOAD="true",
)
