"""Where models, reports and tables are kept, and how they are written without losing what was there."""
