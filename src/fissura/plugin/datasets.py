"""For plugins: read labelled images, score detections on them, and write YOLO labels."""

from fissura.datasets import Sample, read_dataset
from fissura.datasets.classification import NO_CRACK_WORDS
from fissura.datasets.json_labels import read_json
from fissura.datasets.labelme import LabelMeAnnotation, is_labelme, read_labelme
from fissura.datasets.shapes import Instance
from fissura.evaluation.average_precision import CocoAccumulator, ConfidenceCurve
from fissura.evaluation.instances import label_crack_components, read_instances
from fissura.media.discovery import list_photos
from fissura.media.photos import read_photo
from fissura.report.label_sets import escape_yolo_name, read_plain_jpeg
from fissura.report.outlines import extract_polygons

__all__ = [
    "NO_CRACK_WORDS",
    "CocoAccumulator",
    "ConfidenceCurve",
    "Instance",
    "LabelMeAnnotation",
    "Sample",
    "escape_yolo_name",
    "extract_polygons",
    "is_labelme",
    "label_crack_components",
    "list_photos",
    "read_dataset",
    "read_instances",
    "read_json",
    "read_labelme",
    "read_photo",
    "read_plain_jpeg",
]
