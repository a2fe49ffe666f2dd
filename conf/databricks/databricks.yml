# From this folder: databricks bundle deploy --target serverless --var catalog=…,target_column=…
bundle:
  name: cqr_spark
  databricks_cli_version: ">= 0.245.0"

include:
  - resources/*.yml

artifacts:
  wheel:
    type: whl
    path: .
    build: rm -rf dist && python3 -m pip wheel --no-deps --wheel-dir dist ../..
    dynamic_version: true  # Serverless keeps a wheel by its version, so each deployment needs a new one.

resources:
  volumes:
    models:
      catalog_name: ${var.catalog}
      schema_name: ${var.schema}
      name: cqr_spark

variables:
  catalog: {default: main}
  schema: {default: default}
  volume:
    description: Where models and reports go. The default is the Volume above, which deploying creates.
    default: /Volumes/${var.catalog}/${var.schema}/cqr_spark
  training_table: {default: "${var.catalog}.${var.schema}.training"}
  test_table: {default: "${var.catalog}.${var.schema}.test"}
  new_table: {default: "${var.catalog}.${var.schema}.new_rows"}
  output_table: {default: "${var.catalog}.${var.schema}.intervals"}
  target_column: {default: y}
  alpha: {default: "0.1"}
  min_coverage: {default: "0.85"}
  notify:
    description: The address that is told when a job fails.
    default: ${workspace.current_user.userName}
  node_type:
    description: For the classic target. The default is an AWS type.
    default: i3.xlarge

targets:
  serverless:
    default: true
    resources:
      jobs:
        train_and_predict:
          environments: &environments
            - environment_key: wheel
              spec: {environment_version: "3", dependencies: [./dist/*.whl]}
          tasks:
            - {task_key: fit, environment_key: wheel}
            - {task_key: evaluate, environment_key: wheel}
            - {task_key: predict, environment_key: wheel}
        monitor:
          environments: *environments
          tasks:
            - {task_key: monitor, environment_key: wheel}

  classic:
    resources:
      jobs:
        train_and_predict:
          job_clusters: &clusters
            - job_cluster_key: main
              new_cluster:
                spark_version: 15.4.x-cpu-ml-scala2.12
                node_type_id: ${var.node_type}
                num_workers: 2
                data_security_mode: SINGLE_USER
          tasks:
            - {task_key: fit, job_cluster_key: main, libraries: &wheel [{whl: ./dist/*.whl}]}
            - {task_key: evaluate, job_cluster_key: main, libraries: *wheel}
            - {task_key: predict, job_cluster_key: main, libraries: *wheel}
        monitor:
          job_clusters: *clusters
          tasks:
            - {task_key: monitor, job_cluster_key: main, libraries: *wheel}
