"""Users' tables and images, read as they were saved."""
