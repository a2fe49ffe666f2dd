# Fails, and so notifies, when the new rows have drifted from those that the model was calibrated on.
resources:
  jobs:
    monitor:
      name: cqr_spark monitor
      schedule: {quartz_cron_expression: "0 0 6 * * ?", timezone_id: UTC}
      email_notifications: {on_failure: ["${var.notify}"]}
      tasks:
        - task_key: monitor
          python_wheel_task:
            package_name: cqr_spark
            entry_point: cqr-spark
            parameters:
              - monitor
              - --model=${var.volume}/model
              - --input=table:${var.new_table}
              - --output=${var.volume}/drift
              - --fail-on-drift
              - --overwrite
