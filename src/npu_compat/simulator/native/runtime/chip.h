// What the chip takes. Python hands over the rules, from the files in helpers/chips.
#pragma once
#include <string>
#include <vector>

namespace sim {

constexpr char kAsTheChipWould[] = ". npu-compat's simulator refuses this as the chip would.";

// The limits on one argument of a function of CANN's.
struct Rule {
  std::string argument;
  // Its place among the function's arguments, counting none that is a float or a double.
  int position;
  // Lists of CANN's names for dtypes. The first is "*" if any will do.
  std::string takes, lacks;
  int most_dimensions;
};

// Empty for a function that the chip's data does not cover.
const std::vector<Rule>& rules_for(const std::string& function);

// Why the function refuses such a tensor, or nothing. `type` is CANN's code for its dtype.
std::string objection(const std::string& function, const Rule& rule, int type, size_t dimensions);

// A refusal as CANN reports it, with its code for a bad argument.
std::string as_cann_error(const std::string& refusal);

}  // namespace sim
