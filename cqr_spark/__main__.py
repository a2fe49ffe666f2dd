from cqr_spark.cli.main import main

main()
