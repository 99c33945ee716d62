"""Video files and live streams, read and written through PyAV."""
