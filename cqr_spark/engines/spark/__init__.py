"""Everything that runs through pyspark. It keeps to the DataFrame API, so that it works on Spark Connect."""
