#pragma once

#include "checks/reporter.hpp"
#include "sparse/sites.hpp"

namespace vicino::kernels {

// For a row that `SiteRows::checked` gave as padding. `number` is the row of the argument `sites`,
// or the complement of the row of `output_sites`.
VICINO_DEVICE void report_unless_padding(const Reporter& reporter, const Site& raw, int number) {
  if (raw.cloud != -1)
    reporter.report(raw.cloud < 0 ? BadValue::negative_cloud : BadValue::outside_site, number);
}

}  // namespace vicino::kernels
