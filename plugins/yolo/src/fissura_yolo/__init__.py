"""The LCA-YOLOv8-Seg and YOLOv10 + ViT pipelines for Fissura."""
