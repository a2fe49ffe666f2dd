"""`cqr-spark attribute`, for spark-submit. It takes the same flags."""

import sys

from cqr_spark.cli.main import main

if __name__ == "__main__":
    main(["attribute", *sys.argv[1:]])
