"""The names of LightGBM's parameters. It has several for most, and no public way to list them."""

import re
from functools import cache
from typing import Any

from cqr_spark.errors import CQRError, suggestion

_NAMES = """
    alpha auc_mu_weights bagging_by_query bagging_fraction,bagging,sub_row,subsample bagging_freq,subsample_freq
    bagging_seed,bagging_fraction_seed bin_construct_sample_cnt,subsample_for_bin boost_from_average
    boosting,boost,boosting_type cat_l2 cat_smooth
    categorical_feature,cat_column,cat_feature,categorical_column,categorical_features cegb_penalty_feature_coupled
    cegb_penalty_feature_lazy cegb_penalty_split cegb_tradeoff config,config_file convert_model,convert_model_file
    convert_model_language data,train,train_data,data_filename,train_data_file data_random_seed,data_seed
    data_sample_strategy deterministic device_type,device drop_rate,rate_drop drop_seed early_stopping_min_delta
    early_stopping_round,early_stopping,n_iter_no_change,early_stopping_rounds enable_bundle,bundle,is_enable_bundle
    eval_at,map_at,ndcg_at,map_eval_at,ndcg_eval_at extra_seed extra_trees,extra_tree fair_c
    feature_contri,fc,fp,feature_contrib,feature_penalty feature_fraction,sub_feature,colsample_bytree
    feature_fraction_bynode,colsample_bynode,sub_feature_bynode feature_fraction_seed feature_pre_filter
    first_metric_only force_col_wise force_row_wise forcedbins_filename
    forcedsplits_filename,fs,forced_splits,forced_splits_file,forced_splits_filename gpu_device_id gpu_device_id_list
    gpu_platform_id gpu_use_dp group_column,group,query,group_id,query_id,query_column header,has_header
    histogram_pool_size,hist_pool_size ignore_column,blacklist,ignore_feature input_model,model_in,model_input
    interaction_constraints is_enable_sparse,sparse,is_sparse,enable_sparse
    is_provide_training_metric,train_metric,training_metric,is_training_metric is_unbalance,unbalance,unbalanced_sets
    label_column,label label_gain lambda_l1,reg_alpha,l1_regularization lambda_l2,lambda,reg_lambda,l2_regularization
    lambdarank_norm lambdarank_position_bias_regularization lambdarank_truncation_level
    learning_rate,eta,shrinkage_rate linear_lambda linear_tree,linear_trees local_listen_port,port,local_port
    machine_list_filename,mlist,machine_list,machine_list_file machines,nodes,workers max_bin,max_bins
    max_bin_by_feature max_cat_threshold max_cat_to_onehot max_delta_step,max_leaf_output,max_tree_output max_depth
    max_drop metric,metrics,metric_types metric_freq,output_freq min_data_in_bin
    min_data_in_leaf,min_data,min_samples_leaf,min_child_samples,min_data_per_leaf min_data_per_group
    min_gain_to_split,min_split_gain
    min_sum_hessian_in_leaf,min_hessian,min_sum_hessian,min_child_weight,min_sum_hessian_per_leaf
    monotone_constraints,mc,monotonic_cst,monotone_constraint
    monotone_constraints_method,mc_method,monotone_constraining_method
    monotone_penalty,mc_penalty,ms_penalty,monotone_splits_penalty multi_error_top_k
    neg_bagging_fraction,neg_bagging,neg_sub_row,neg_subsample num_class,num_classes num_gpu num_grad_quant_bins
    num_iteration_predict
    num_iterations,n_iter,nrounds,max_iter,num_tree,num_round,num_trees,num_rounds,n_estimators,
    num_iteration,num_boost_round num_leaves,max_leaf,num_leaf,max_leaves,max_leaf_nodes num_machines,num_machine
    num_threads,n_jobs,nthread,nthreads,num_thread objective,app,loss,application,objective_type objective_seed
    other_rate output_model,model_out,model_output
    output_result,name_pred,pred_name,predict_name,predict_result,prediction_name,prediction_result parser_config_file
    path_smooth poisson_max_delta_step pos_bagging_fraction,pos_bagging,pos_sub_row,pos_subsample
    pre_partition,is_pre_partition precise_float_parser pred_early_stop pred_early_stop_freq pred_early_stop_margin
    predict_contrib,contrib,is_predict_contrib predict_disable_shape_check
    predict_leaf_index,leaf_index,is_predict_leaf_index
    predict_raw_score,raw_score,predict_rawscore,is_predict_raw_score quant_train_renew_leaf refit_decay_rate reg_sqrt
    save_binary,is_save_binary,is_save_binary_file saved_feature_importance_type scale_pos_weight
    seed,random_seed,random_state sigmoid skip_drop snapshot_freq,save_period start_iteration_predict
    stochastic_rounding task,task_type time_out top_k,topk top_rate tree_learner,tree,tree_type,tree_learner_type
    tweedie_variance_power two_round,two_round_loading,use_two_round_loading uniform_drop use_missing
    use_quantized_grad valid,test,test_data,valid_data,test_data_file,valid_data_file,valid_filenames verbosity,verbose
    weight_column,weight xgboost_dart_mode zero_as_missing
"""
"""Commas join the names of one parameter. These are LightGBM 4.7's."""


def names_of(parameter: str) -> frozenset[str]:
    """Return all the names of a parameter."""
    return _by_name().get(parameter, frozenset([parameter]))


def check_names(params: dict[str, Any]) -> None:
    """Refuse a misspelt name, which LightGBM would ignore."""
    for name in params:
        if name not in _by_name() and name not in _in_this_version():
            raise CQRError(f"LightGBM has no parameter {name!r}. {suggestion(name, sorted(_by_name()))}")


def overridden(ours: dict[str, Any], theirs: dict[str, Any]) -> dict[str, Any]:
    """Join two sets of parameters. LightGBM prefers a main name to an alias, so ours go where theirs has any."""
    return {name: value for name, value in ours.items() if not names_of(name) & set(theirs)} | theirs


@cache
def _by_name() -> dict[str, frozenset[str]]:
    groups = (frozenset(group.split(",")) for group in re.sub(r",\s+", ",", _NAMES).split())
    return {name: group for group in groups for name in group}


def _in_this_version() -> list[str]:
    """A booster's text lists the main name of each parameter, which covers those of a later LightGBM."""
    import lightgbm
    import numpy as np

    booster = lightgbm.train({"verbosity": -1}, lightgbm.Dataset(np.eye(2), np.arange(2)), 1)
    return re.findall(r"^\[(\w+):", booster.model_to_string(), re.MULTILINE)
