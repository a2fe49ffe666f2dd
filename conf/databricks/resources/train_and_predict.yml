# Predictions are written only if the new model's coverage passes the gate.
resources:
  jobs:
    train_and_predict:
      name: cqr_spark train and predict
      max_concurrent_runs: 1
      tasks:
        - task_key: fit
          python_wheel_task:
            package_name: cqr_spark
            entry_point: cqr-spark
            parameters:
              - fit
              - --input=table:${var.training_table}
              - --target=${var.target_column}
              - --alpha=${var.alpha}
              - --model=${var.volume}/model
              - --overwrite
        - task_key: evaluate
          depends_on: [{task_key: fit}]
          python_wheel_task:
            package_name: cqr_spark
            entry_point: cqr-spark
            parameters:
              - evaluate
              - --model=${var.volume}/model
              - --input=table:${var.test_table}
              - --output=${var.volume}/evaluation
              - --min-coverage=${var.min_coverage}
              - --overwrite
        - task_key: predict
          depends_on: [{task_key: evaluate}]
          python_wheel_task:
            package_name: cqr_spark
            entry_point: cqr-spark
            parameters:
              - predict
              - --model=${var.volume}/model
              - --input=table:${var.new_table}
              - --output=table:${var.output_table}
              - --overwrite
