# A new model is only a candidate. It becomes the one that is served and monitored once its coverage passes the gate.
resources:
  jobs:
    train_and_predict:
      name: cqr_spark train and predict
      max_concurrent_runs: 1
      email_notifications: {on_failure: ["${var.notify}"]}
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
              - --model=${var.volume}/candidate
              - --overwrite
        - task_key: evaluate
          depends_on: [{task_key: fit}]
          python_wheel_task:
            package_name: cqr_spark
            entry_point: cqr-spark
            parameters:
              - evaluate
              - --model=${var.volume}/candidate
              - --input=table:${var.test_table}
              - --output=${var.volume}/evaluation
              - --min-coverage=${var.min_coverage}
              - --promote-to=${var.volume}/model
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
