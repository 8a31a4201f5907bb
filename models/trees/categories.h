/* pandas' categories. A library splits on a category's place in a list that its file keeps, while
 * a table holds the category itself. */
#ifndef TD_MODELS_TREES_CATEGORIES_H
#define TD_MODELS_TREES_CATEGORIES_H

#include "models/trees/ensemble.h"
#include "models/trees/text.h"

/* Read e->categories, once the trees are there. `rest` follows LightGBM's "end of trees", and
 * `lists` is XGBoost's "cats"."enc". Splits on a feature whose categories are all numbers then test
 * for those numbers, and only the lists with text remain. */
TD_RESULT td_categories_of_lightgbm(td_text rest, td_ensemble *e);
TD_RESULT td_categories_of_xgboost(td_text lists, td_ensemble *e);

#endif
