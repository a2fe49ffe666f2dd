"""Reading and writing the tables that jobs name: files, folders, URIs and catalog tables."""
