//! The pages. Each module registers its routes, gathers what its template shows, and reads its forms.

mod approvals;
mod pins;

use crate::routes::Routes;

pub(crate) fn register(routes: &mut Routes) {
    approvals::register(routes);
    pins::register(routes);
}
